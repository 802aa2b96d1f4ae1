"""What a rule says about each unit. A posterior answers for itself: nothing asks its class."""
