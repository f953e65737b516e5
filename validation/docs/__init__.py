"""What generates the manual's pages, or runs their examples."""
