"""The user's own identities and inequalities: proved, tested or refuted."""
