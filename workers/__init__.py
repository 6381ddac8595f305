"""What runs inside worker futures."""
