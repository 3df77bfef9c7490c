"""The HTTP and OpenEnv interface of an environment."""
