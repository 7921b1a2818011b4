"""What fairseq sees: the task, criterion, optimiser, generator and hub, and our patches."""
