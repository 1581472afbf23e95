"""Works out how a function is called: its arguments, results, sizes and state."""
