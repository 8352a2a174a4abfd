"""What holds launches back."""
