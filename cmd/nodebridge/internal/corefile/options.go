package corefile

import (
	"errors"
	"slices"
	"strings"
)

// SetFallbacks replaces the fallbacks in old with those in values. Any others are the operator's, and stay.
func SetFallbacks(text string, old, values []string) (string, error) {
	if f, err := parse(text); err == nil && len(values) > 0 && !slices.ContainsFunc(f.top.body, servesRoot) {
		return "", errors.New("no server block serves \".\", so a fallback would get no queries; add such a block, or leave out --fallback")
	}
	return setList(text, servesOutside, "fallback", old, values)
}

// SetNodes does for nodes what SetFallbacks does for fallback.
func SetNodes(text string, old, values []string) (string, error) {
	return setList(text, servesCluster, "nodes", old, values)
}

// SetMembersForPods turns that option on or off.
func SetMembersForPods(text string, on bool) (string, error) {
	const option = "members_for_pods"
	return eachBlock(text, servesCluster, func(f *file, block *statement) (string, error) {
		for _, s := range block.find(directive) {
			if lines := s.find(option); on && len(lines) == 0 {
				return f.addLine(s, option), nil
			} else if !on && len(lines) > 0 {
				return f.remove(lines[0].start(), lines[0].end()), nil
			}
		}
		return f.text, nil
	})
}

func setList(text string, pick func(*file, *statement) bool, option string, old, values []string) (string, error) {
	// The first old value holds the place for the new ones, as the order of fallbacks matters.
	const place = "\x00"
	var err error
	if !slices.Equal(old, values) {
		text, err = eachBlock(text, pick, func(f *file, block *statement) (string, error) {
			return f.dropValue(block, option, old, place), nil
		})
		if err != nil {
			return "", err
		}
	}
	return eachBlock(text, pick, func(f *file, block *statement) (string, error) {
		return f.addValues(block, option, values, place), nil
	})
}

// value is one argument of a list option, and the line that it is on.
type value struct {
	token
	of *statement
}

func listValues(block *statement, option string) (values []value) {
	for _, s := range block.find(directive) {
		for _, line := range s.find(option) {
			for _, word := range line.words[1:] {
				values = append(values, value{word, line})
			}
		}
	}
	return values
}

func indexOf(values []value, texts ...string) int {
	return slices.IndexFunc(values, func(v value) bool { return slices.Contains(texts, v.text) })
}

func (f *file) removeValue(v value) string {
	if len(v.of.words) == 2 {
		return f.remove(v.of.start(), v.of.end())
	}
	return f.remove(v.start, v.end)
}

// dropValue takes one of the old values out of the block.
func (f *file) dropValue(block *statement, option string, old []string, place string) string {
	have := listValues(block, option)
	i := indexOf(have, old...)
	switch {
	case i < 0:
		return f.text
	case indexOf(have, place) < 0:
		return f.splice(have[i].start, have[i].end, place)
	}
	return f.removeValue(have[i])
}

// addValues adds those of values that the block lacks: at the place, or else on a new line.
func (f *file) addValues(block *statement, option string, values []string, place string) string {
	have := listValues(block, option)
	var missing []string
	for _, v := range values {
		if indexOf(have, v) < 0 && !slices.Contains(missing, v) {
			missing = append(missing, v)
		}
	}
	switch i := indexOf(have, place); {
	case i >= 0 && len(missing) == 0:
		return f.removeValue(have[i])
	case i >= 0:
		return f.splice(have[i].start, have[i].end, strings.Join(missing, " "))
	case len(missing) == 0:
		return f.text
	case !block.has(directive):
		return f.withDirective(block)
	}
	return f.addLine(block.find(directive)[0], option+" "+strings.Join(missing, " "))
}

// IsPlain reports whether a value means itself in a Corefile. Only such values may be given to the Set functions.
func IsPlain(value string) bool {
	return value != "" && !strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"#{}\`, r) })
}
