package kube

import (
	"context"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// This file has Update's rules for zeros. A plain field, which is one that is no pointer, holds a
// zero both if the object lacks it and if the value is zero. That is harmless unless the server
// tells the two apart. Update refuses such a field rather than guess what the caller meant.

// A doubt is a plain field whose zero could mean two things.
type doubt struct {
	path    string
	problem string // "" if only the server's defaults can tell whether there is one
}

// zeroMatters reports whether the table says that a zero at path differs from no value.
// An owner reference has pointers for its bools, but nothing tells their false from nil.
func (f apiField) zeroMatters(path string) bool {
	return f.at(path).pointer && !isServerMetadata(path) && !strings.HasPrefix(path, "/metadata/ownerReferences/")
}

// absenceMeansTrue reports whether a bool counts as true if the object lacks it, although the server fills
// in no default. See the fields' comments in core/v1 and discovery/v1 of k8s.io/api (0.29 to 0.37).
func (f apiField) absenceMeansTrue(path string) bool {
	switch path[strings.LastIndexByte(path, '/')+1:] {
	case "automountServiceAccountToken", "allowPrivilegeEscalation", "enableServiceLinks", "hostUsers", "ready", "serving":
		found := f.at(path)
		return found.pointer && found.typ == "bool"
	}
	return false
}

func (f field) isPlain() bool {
	return f.typ != nil && f.typ.Kind() != reflect.Pointer && f.typ.Kind() != reflect.Interface
}

func (f field) isBoolOrNumber() bool {
	return f.typ != nil && reflect.Bool <= f.typ.Kind() && f.typ.Kind() <= reflect.Float64 && !f.quoted && !decodesItself(f.typ)
}

// noteAddedZeros notes the plain zeros in a value that the edit adds, which the caller may never have touched.
func (m *merger) noteAddedZeros(sh *shape, path string, added any) {
	if sh == nil {
		return
	}
	for i, element := range elementsOf(added) {
		m.noteAddedZeros(sh.elem, path+"/"+strconv.Itoa(i), element)
	}
	for key, value := range membersOf(added) {
		f, _ := sh.member([]byte(key))
		at := path + JSONPointer(key)
		if f.isPlain() && value != nil && isZero(value) && m.zeroMayMatter(at) && equalTrees(value, zeroAsSent(f.typ, f.shape)) {
			m.doubt(at, "would be written as a zero, which is not the same as leaving it out; tag it omitzero to leave it out, or")
		} else {
			m.noteAddedZeros(f.shape, at, value)
		}
	}
}

// zeroMayMatter counts a built-in field that is newer than the table, since most new fields are pointers.
func (m *merger) zeroMayMatter(path string) bool {
	return m.table.zeroMatters(path) || m.builtIn && m.table.at(path).typ == ""
}

// cleared reports whether to write the zero of a plain bool or number, rather than remove the field.
// The edit has cleared the field, and so its omitzero or omitempty tag hides it.
func (m *merger) cleared(f field, path string) (writeZero bool) {
	switch {
	case f.typ.Kind() != reflect.Bool && m.table.zeroMatters(path), m.table.absenceMeansTrue(path):
		m.doubt(path, "was cleared, which could mean a zero or the default;")
	case m.table.at(path).typ == "" && !m.orCreate:
		m.doubt(path, "")
	}
	return !m.orCreate
}

// noteUnseenFalse notes each plain bool that is false in the view, and true by its absence from
// the object. The caller may have set it, and that leaves no trace.
func (m *merger) noteUnseenFalse(sh *shape, path string, view, merged any) {
	if !sh.isStruct() {
		if sh.element() == nil {
			return
		}
		objects := elementsOf(merged)
		for i, element := range elementsOf(view)[:min(len(objects), len(elementsOf(view)))] {
			m.noteUnseenFalse(sh.elem, path+"/"+strconv.Itoa(i), element, objects[i])
		}
		return
	}
	inView, members := membersOf(view), membersOf(merged)
	for key, f := range sh.fields {
		switch {
		case f.typ == nil:
		case f.typ.Kind() == reflect.Bool:
			if members[key] == nil && !f.untagged && m.table.absenceMeansTrue(path+"/"+key) {
				m.doubt(path+"/"+key, "is false in the struct, but the object lacks it, which means true;")
			}
		case f.shape != nil && (inView[key] != nil || f.typ.Kind() == reflect.Struct):
			name := keyAsSpelled(sh, key, members)
			m.noteUnseenFalse(f.shape, path+JSONPointer(name), inView[key], members[name])
		}
	}
}

func (m *merger) doubt(path, problem string) { m.doubts = append(m.doubts, doubt{path, problem}) }

// checkZeros refuses an edit that has a zero with two meanings.
func (u updater[T]) checkZeros(ctx context.Context, e edit) error {
	slices.SortFunc(e.doubts, func(a, b doubt) int { return strings.Compare(a.path, b.path) })
	var cleared []string
	unwritten := map[string]bool{} // whether this write cannot change a part
	for _, d := range e.doubts {
		part := firstKey(d.path)
		if _, known := unwritten[part]; !known {
			unwritten[part] = slices.Contains(e.ignored, "/"+part) || u.r.mayBeMisdirected(part) && u.r.isKnownMisdirected(ctx, part)
		}
		switch {
		case unwritten[part]:
		case d.problem != "":
			return u.get.refusal(ErrInvalid, "nothing was written, because the field %s %s declare it as a pointer", d.path, d.problem)
		default:
			cleared = append(cleared, d.path)
		}
	}
	if path := u.defaultedPath(ctx, e, cleared); path != "" {
		return u.get.refusal(ErrInvalid, "nothing was written, because the field %s was cleared, which could mean "+
			"a zero or the default that its schema has; declare it as a pointer", path)
	}
	return nil
}

// defaultedPath removes the fields at paths in a dry run, and returns the first that the server
// fills with a default other than zero. If the dry run fails, the real write will say why.
func (u updater[T]) defaultedPath(ctx context.Context, e edit, paths []string) string {
	if len(paths) == 0 {
		return ""
	}
	var err error
	if e.merged, err = toPartial(e.merged, nil); err != nil { // a copy
		return ""
	}
	for _, path := range paths {
		parent, key := e.merged.parentOf(path)
		delete(parent, key)
	}
	u.opts.dryRun = true
	req, err := u.request(e)
	if err != nil {
		return ""
	}
	result, _ := As[Object](u.r).fetch(ctx, req, nil)
	for _, path := range paths {
		if parent, key := partial(result).parentOf(path); parent[key] != nil && !isZeroScalar(parent[key]) {
			return path
		}
	}
	return ""
}

// parentOf returns the object that holds the last key of a JSON Pointer, or nil, and that key.
func (p partial) parentOf(path string) (parent map[string]any, key string) {
	var tree any = map[string]any(p)
	for escaped := range strings.SplitSeq(path[1:], "/") {
		parent, key = membersOf(tree), strings.ReplaceAll(strings.ReplaceAll(escaped, "~1", "/"), "~0", "~")
		elements := elementsOf(tree)
		tree = parent[key]
		if i, err := strconv.Atoi(key); err == nil && 0 <= i && i < len(elements) {
			tree = elements[i]
		}
	}
	return parent, key
}
