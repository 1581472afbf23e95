"""The passes that decide which buffer each write goes to."""
