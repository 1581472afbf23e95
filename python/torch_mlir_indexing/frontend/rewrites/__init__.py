"""What `functionalizing` changes in a traced graph, so that torch-mlir can import it."""
