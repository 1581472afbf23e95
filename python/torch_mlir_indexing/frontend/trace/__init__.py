"""What `exporting` changes while torch traces, so that the graph means what eager does."""
