widgetsEnabled: true
webEnabled: false
