"""Who a caller is, and what policy lets them do."""
