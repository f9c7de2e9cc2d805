"""What every layer uses: results, file versions, ranges, hardware and compiling."""
