namespace: stored-elsewhere
