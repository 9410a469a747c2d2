"""Wire types, the footprint, statuses and errors. Nothing here touches a process or the store."""
