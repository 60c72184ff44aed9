package corefile

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"example.com/nodebridge/plugin/nodebridge/config"
	"example.com/nodebridge/plugin/nodebridge/upstream"
)

const (
	directive = config.Directive
	// unlimited is nodebridge's highest max_concurrent, and stands for forward's 0.
	unlimited = 1_000_000
)

// Convert adds nodebridge to the blocks that serve the cluster, and unless keepForward is set
// turns their `forward .` into upstream. A block that has nodebridge stays as it is.
func Convert(text string, keepForward bool) (string, error) {
	if strings.TrimSpace(text) == "" {
		return "", errors.New("it is empty; put the cluster's Corefile back first")
	} else if strings.Contains(text, "\r") && !strings.Contains(text, "\n") {
		return "", errors.New("its lines end in a lone CR, which CoreDNS cannot read; save it with LF or CRLF")
	}
	f, err := parse(text)
	if err != nil {
		return "", err
	}
	if !slices.ContainsFunc(f.top.body, func(block *statement) bool { return servesCluster(f, block) }) {
		return "", errors.New("no server block has a kubernetes line between its braces; if it is imported, move it into the block")
	}
	if !keepForward {
		if text, err = eachBlock(text, servesOutside, replaceForward); err != nil {
			return "", err
		}
	}
	return eachBlock(text, servesCluster, func(f *file, block *statement) (string, error) {
		return f.withDirective(block), nil
	})
}

// withDirective returns the text with a bare nodebridge in the block, if it has none.
func (f *file) withDirective(block *statement) string {
	if block.has(directive) || len(block.body) == 0 {
		return f.text
	}
	after := block.body[len(block.body)-1]
	if found := block.find("kubernetes"); len(found) > 0 {
		after = found[0]
	}
	line := f.newline() + f.indent(after) + directive
	if end := f.lineEnd(after.end()); end < block.close.start {
		return f.splice(end, end, line)
	}
	return f.splice(after.end(), after.end(), line+f.newline())
}

func replaceForward(f *file, block *statement) (string, error) {
	forwards := slices.DeleteFunc(block.find("forward"), func(s *statement) bool { return len(s.words) < 2 || s.words[1].text != "." })
	if block.has(directive) || len(forwards) == 0 {
		return f.text, nil
	}
	s := forwards[0]
	lines, refused := translate(s)
	for _, other := range forwards[1:] {
		refused = append(refused, fmt.Sprintf("a second \"forward .\" (line %d)", other.line()))
	}
	if len(refused) > 0 {
		return "", fmt.Errorf("line %d: nodebridge has no equal of these parts of \"forward .\": %s; delete them, or pass --keep-forward to leave forwarding as it is",
			s.line(), strings.Join(refused, ", "))
	}
	var comments []string
	for _, c := range f.comments {
		if s.start() < c.start && c.start < s.end() {
			comments = append(comments, c.text)
		}
	}
	return f.splice(s.start(), s.end(), f.block(s, append(comments, lines...))), nil
}

// translate returns the options of nodebridge that do what a forward does, and the parts of it that none does.
func translate(forward *statement) (lines, refused []string) {
	var serverName string
	for _, option := range forward.body {
		switch name, args := option.name(), option.args(); {
		case name == "max_concurrent" && len(args) == 1:
			if n, err := strconv.Atoi(args[0]); err == nil && (n == 0 || n > unlimited) {
				args[0] = strconv.Itoa(unlimited)
			}
			lines = []string{"max_concurrent " + quote(args[0])}
		case name == "tls_servername" && len(args) == 1:
			serverName = args[0]
		case isBuiltIn(name, args):
		default:
			refused = append(refused, fmt.Sprintf("%q (line %d)", strings.Join(append([]string{name}, args...), " "), option.line()))
		}
	}
	sources := []string{"upstream"}
	for _, to := range forward.args()[1:] {
		source, err := upstream.ParseSource(to)
		named := serverName != "" && strings.HasPrefix(to, "tls://")
		switch {
		case hasVariable(to) && serverName == "": // only the pod knows its value
		case err != nil || hasVariable(to):
			refused = append(refused, fmt.Sprintf("the server %q", to))
		case named:
			source.ServerName = serverName
			to = source.String()
		}
		sources = append(sources, quote(to))
	}
	return append([]string{strings.Join(sources, " ")}, lines...), refused
}

// isBuiltIn reports whether an option of forward asks for what nodebridge always does.
func isBuiltIn(name string, args []string) bool {
	switch name {
	case "policy":
		return slices.Equal(args, []string{"sequential"})
	case "tls":
		return len(args) == 0
	case "failover":
		return !slices.ContainsFunc(args, func(rcode string) bool {
			return !strings.EqualFold(rcode, "SERVFAIL") && !strings.EqualFold(rcode, "REFUSED")
		})
	}
	return false
}

// quote makes one word of a value.
func quote(value string) string {
	if len(strings.Fields(value)) == 1 && value == strings.TrimSpace(value) && !strings.ContainsAny(value, `#"`) {
		return value
	}
	return `"` + strings.ReplaceAll(value, `"`, `\"`) + `"`
}
