package host

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"example.com/nodebridge/internal/resolvconf"
)

// We only ever add lines to a resolv.conf, each under a comment that quotes it:
//
//	# nodebridge v1 added: nameserver 127.0.0.153
//	nameserver 127.0.0.153
//
// Those comments are all that undo needs, so no backup can go stale. They are a stored format:
// every later release must read version 1, and a change of meaning takes a new number.
const (
	markerPrefix = "# nodebridge v1 added: "
	bom          = "\ufeff"
)

var anyMarker = regexp.MustCompile(`^# nodebridge (v\d+)\b`)

// additions are what a file should gain.
type additions struct {
	nameserver bool
	// search is the whole new list, as the last search line overrides the others.
	search []string
}

// splitLines keeps each line's end, so that joining gives the same bytes.
func splitLines(text string) (prefix string, lines []string) {
	if strings.HasPrefix(text, bom) {
		prefix = bom
	}
	return prefix, slices.Collect(strings.Lines(text[len(prefix):]))
}

func parseLine(line string) resolvconf.File { return resolvconf.Parse([]byte(line)) }

func isNameserver(line string) bool { return len(parseLine(line).Nameservers) > 0 }

func isSearch(line string) bool {
	fields := strings.Fields(strings.ToLower(line))
	return len(fields) > 0 && (fields[0] == "search" || fields[0] == "domain")
}

func searchOf(text string) (domains []string) {
	for _, domain := range resolvconf.Parse([]byte(text)).Search {
		domains = append(domains, strings.TrimSuffix(domain, "."))
	}
	return domains
}

// marked ends its lines in LF whatever the file does, as glibc takes a CR for part of the value.
func marked(line string) string { return markerPrefix + line + "\n" + line + "\n" }

// addLines takes a file that has a nameserver line and none of ours.
func addLines(text string, add additions) string {
	prefix, lines := splitLines(text)
	if len(add.search) > 0 {
		at := slices.IndexFunc(lines, isNameserver)
		for i, line := range lines {
			if isSearch(line) {
				at = i + 1
			}
		}
		block := marked("search " + strings.Join(add.search, " "))
		if at == len(lines) && !strings.HasSuffix(text, "\n") {
			block = "\n" + strings.TrimSuffix(block, "\n") // the file still lacks its final newline, which tells undo
		}
		lines = slices.Insert(lines, at, block)
	}
	if add.nameserver {
		lines = slices.Insert(lines, slices.IndexFunc(lines, isNameserver), marked("nameserver "+LoopbackAddr.String()))
	}
	return prefix + strings.Join(lines, "")
}

// removeLines gives the file without our lines. A search line of ours that somebody has edited is
// now theirs, and loses only the suffix.
func removeLines(text string) (string, error) {
	prefix, lines := splitLines(text)
	var kept, wrote []string // wrote is the search list of a marker whose line is still to come
	dropped := false
	for _, line := range lines {
		dropped = true
		quoted, isMarker := strings.CutPrefix(strings.TrimSpace(line), markerPrefix)
		switch other := anyMarker.FindStringSubmatch(strings.TrimSpace(line)); {
		case isMarker:
			if isSearch(quoted) {
				wrote = searchOf(quoted)
			}
		case other != nil && other[1] != "v1":
			return "", fmt.Errorf("its nodebridge lines have format %s, and this release knows only v1; use the release that wrote them, or delete them by hand", other[1])
		case isNameserver(line) && parseLine(line).Nameservers[0].Addr == LoopbackAddr: // also if a tool has dropped the comment
		case len(wrote) > 0 && isSearch(line) && slices.Contains(searchOf(line), wrote[len(wrote)-1]):
			if !slices.Equal(searchOf(line), wrote) {
				kept, dropped = append(kept, withoutDomain(line, wrote[len(wrote)-1])), false
			}
			wrote = nil
		default:
			kept, dropped = append(kept, line), false
		}
	}
	result := strings.Join(kept, "")
	if dropped && !strings.HasSuffix(text, "\n") {
		result = strings.TrimSuffix(result, "\n")
	}
	return prefix + result, nil
}

func withoutDomain(line, domain string) string {
	return regexp.MustCompile(`(?i)[ \t]+`+regexp.QuoteMeta(domain)+`\.?(\s|$)`).ReplaceAllString(line, "$1")
}

// options gives the words of a file's options lines.
func options(text string) (words []string) {
	_, lines := splitLines(text)
	for _, line := range lines {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		if fields := strings.Fields(line); len(fields) > 0 && fields[0] == "options" {
			words = append(words, fields[1:]...)
		}
	}
	return words
}
