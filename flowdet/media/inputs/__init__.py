"""From the paths that a user gives to listed and paired files."""
