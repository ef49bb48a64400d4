"""What users write against, and the records that cross the layers."""
