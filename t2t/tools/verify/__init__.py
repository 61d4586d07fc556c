"""`t2t verify`: checking the numbers and measuring the speed on the devices at hand."""
