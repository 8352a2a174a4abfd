"""What workers are wanted for, as counted shapes and as numbers of pods."""
