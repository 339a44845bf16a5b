"""What a competent user would write in place of nusa. Each module imports only what it needs."""
