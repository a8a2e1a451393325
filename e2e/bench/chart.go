package main

import (
	"bytes"
	"fmt"
	"strings"
)

// drawChart draws each variant's mean as a bar, in SVG.
func drawChart(variants []*variant) []byte {
	const left, top, rowHeight, longestBar = 200, 44, 28, 400
	var longest float64
	for _, v := range variants {
		longest = max(longest, v.times.mean())
	}
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="12" y="24" font-weight="bold">Workload exit to pod Succeeded, mean</text>
`, left+longestBar+70, top+rowHeight*len(variants)+8)
	for i, v := range variants {
		colour := "#9aa0a6"
		if strings.HasPrefix(v.name, "Lastcall") {
			colour = "#1a73e8"
		}
		y, width := top+i*rowHeight, v.times.mean()/longest*longestBar
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-10, y+15, v.name)
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.0f" height="20" fill="%s"/>`, left, y, width, colour)
		fmt.Fprintf(&svg, `<text x="%.0f" y="%d">%.2f s</text>`+"\n", left+width+8, y+15, v.times.mean())
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
