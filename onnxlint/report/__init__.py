"""Results as plain data, and one small file for each way to print them."""
