"""The APIs that clients speak. Each turns a request into a job for the service, and its result into an answer."""
