"""From a JSON schema to the expression for the JSON texts that it allows."""
