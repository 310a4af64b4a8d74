"""What lives in Redis: job records, attempts, the queue and the live workers."""
