"""The KnowledgeGraph: its schema, encoding, conversions, splits and statistics."""
