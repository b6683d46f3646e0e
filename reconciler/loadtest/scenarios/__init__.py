"""What each scenario does. A module holds those that share a set-up."""
