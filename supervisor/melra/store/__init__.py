"""What MELRA keeps: keys, tasks, leases, the journal and the chain. All SQL lives here."""
