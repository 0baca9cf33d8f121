"""What is said in a library's videos."""
