randomEnabled: true
lookupEnabled: true
pausedEnabled: true
