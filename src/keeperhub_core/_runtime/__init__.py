"""What the lifecycle runs on: commands, deadlines, scheduling and access to the journal."""
