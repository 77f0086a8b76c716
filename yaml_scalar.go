package kube

import (
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// empty returns the null that stands for a value left out at pos.
func (p *yamlParser) empty(pos int) *yamlValue { return p.newValue(plainKind, pos) }

// foldSpace consumes white space inside a scalar, and returns the text that it stands
// for. Space within a line stays, one line break becomes a space, and several line
// breaks become one fewer.
func (p *yamlParser) foldSpace() (folded string, breaks int) {
	start := p.pos
	for p.skipSpaces(); p.take('\n'); p.skipSpaces() {
		breaks++
	}
	switch breaks {
	case 0:
		return p.src[start:p.pos], 0
	case 1:
		return " ", 1
	}
	return strings.Repeat("\n", breaks-1), breaks
}

// plain reads a scalar without quotes. The scalar continues on lines that are indented
// further than parent.
func (p *yamlParser) plain(parent int, inFlow bool) *yamlValue {
	v := p.newValue(plainKind, p.pos)
	var text strings.Builder
	for gap := ""; p.char(0) != '#' && !p.atDocumentEnd(); {
		start := p.pos
		for !isBlank(p.char(0)) && !p.atIndicator(':') && (!inFlow || strings.IndexByte(",[]{}", p.char(0)) < 0) {
			p.pos++
		}
		if p.pos == start {
			break
		}
		text.WriteString(gap)
		text.WriteString(p.src[start:p.pos])
		v.end = p.pos
		var breaks int
		if gap, breaks = p.foldSpace(); breaks > 0 && !inFlow && p.indentation() <= parent {
			break
		}
	}
	v.text, p.pos = text.String(), v.end
	return v
}

// indentation counts the spaces at the start of the current line.
func (p *yamlParser) indentation() int {
	line := p.src[strings.LastIndexByte(p.src[:p.pos], '\n')+1:]
	return len(line) - len(strings.TrimLeft(line, " "))
}

func (p *yamlParser) quoted(quote byte) *yamlValue {
	v := p.newValue(stringKind, p.pos)
	p.pos++
	var text strings.Builder
	for {
		switch c := p.char(0); {
		case p.atDocumentEnd():
			p.failAt(v.start, "no closing quote")
			return v
		case c == '\'' && quote == '\'' && p.char(1) == '\'':
			text.WriteByte('\'')
			p.pos += 2
		case c == quote:
			p.pos++
			v.text, v.end = text.String(), p.pos
			return v
		case c == '\\' && quote == '"':
			p.pos++
			text.WriteString(p.escape())
		case isBlank(c):
			gap, _ := p.foldSpace()
			text.WriteString(gap)
		default:
			text.WriteByte(c)
			p.pos++
		}
	}
}

// escape reads what follows a backslash.
func (p *yamlParser) escape() string {
	const (
		names    = "0abt\tnvfre \"'/\\N_LP"
		meanings = "\x00\a\b\t\t\n\v\f\r\x1b \"'/\\\u0085\u00a0\u2028\u2029"
	)
	if p.char(0) == '\n' {
		_, breaks := p.foldSpace()
		return strings.Repeat("\n", breaks-1)
	}
	if i := strings.IndexByte(names, p.char(0)); i >= 0 {
		p.pos++
		return string([]rune(meanings)[i])
	}
	r := p.codePoint()
	if utf16.IsSurrogate(r) && p.take('\\') { // JSON writes a character beyond U+FFFF as two escapes
		if r = utf16.DecodeRune(r, p.codePoint()); r == utf8.RuneError {
			r = -1
		}
	}
	if !utf8.ValidRune(r) {
		p.fail(`invalid escape; write a backslash as \\, or use single quotes`)
	}
	return string(r)
}

// codePoint reads x, u or U and the hex digits that follow. It returns -1 if they are invalid.
func (p *yamlParser) codePoint() rune {
	i := strings.IndexByte("xuU", p.char(0))
	if i < 0 {
		return -1
	}
	end := p.pos + 1 + 2<<i
	code, err := strconv.ParseUint(p.src[p.pos+1:min(end, len(p.src))], 16, 31)
	if err != nil || end > len(p.src) {
		return -1
	}
	p.pos = end
	return rune(code)
}

// blockScalar reads a scalar that starts with | or >.
func (p *yamlParser) blockScalar(parent int) *yamlValue {
	v := p.newValue(stringKind, p.pos)
	folds := p.char(0) == '>'
	chomping, indent := p.blockHeader(parent)
	v.end = p.pos
	var text strings.Builder
	breaks, lastFolds := 0, false // the line breaks since the last text, and whether that text may be joined
	for p.take('\n') {
		lineStart := p.pos
		line := p.takeUntil("\n")
		spaces := len(line) - len(strings.TrimLeft(line, " "))
		if indent == 0 && spaces < len(line) {
			indent = max(spaces, parent+1, 1)
		}
		if spaces == len(line) && (indent == 0 || spaces <= indent) {
			breaks += p.breakAhead()
			continue
		}
		if spaces < indent {
			p.pos = lineStart - 1
			break
		}
		thisFolds := folds && !isBlank(line[indent])
		if lastFolds && thisFolds {
			if breaks--; breaks == 0 {
				text.WriteByte(' ')
			}
		}
		text.WriteString(strings.Repeat("\n", breaks))
		text.WriteString(line[indent:])
		breaks, lastFolds, v.end = p.breakAhead(), thisFolds, p.pos
	}
	if chomping == '-' || chomping == 0 && text.Len() == 0 {
		breaks = 0
	} else if chomping == 0 {
		breaks = min(breaks, 1)
	}
	v.text = text.String() + strings.Repeat("\n", breaks)
	return v
}

// breakAhead counts the line break at the end of the current line. The last line may have none.
func (p *yamlParser) breakAhead() int { return min(1, len(p.src)-p.pos) }

// blockHeader reads what follows | or >. Chomping is '+' to keep the final line breaks,
// '-' to drop them, and 0 to keep one. The indent is 0 unless the header gives it.
func (p *yamlParser) blockHeader(parent int) (chomping byte, indent int) {
	for p.pos++; ; p.pos++ {
		switch c := p.char(0); {
		case (c == '+' || c == '-') && chomping == 0:
			chomping = c
		case '1' <= c && c <= '9' && indent == 0:
			indent = max(parent, 0) + int(c-'0')
		default:
			if !p.atLineEnd() {
				p.fail("unexpected text after | or >; quote the value if it is text")
			}
			return chomping, indent
		}
	}
}
