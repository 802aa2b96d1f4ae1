"""What is known about z given θ, one file for each kind."""
