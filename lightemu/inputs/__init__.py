"""What users bring: input spaces, tables of runs, polynomial terms and designs."""
