"""What the planners of all operators share. Nothing here touches a device."""
