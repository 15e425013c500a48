"""The intermediate representation, and the passes that lower a service to it."""
