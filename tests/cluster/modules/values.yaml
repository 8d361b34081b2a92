widgetsEnabled: true
webEnabled: false
shopEnabled: false
