package kube

import (
	"context"
	"fmt"
	"reflect"
	"strconv"
)

// checkEndpoint refuses, before the write, a change that the endpoint is known to drop.
func (s scope) checkEndpoint(ctx context.Context, req *request, e edit) error {
	for _, key := range unionOfKeys(e.stored, e.merged) {
		path := droppedPath(JSONPointer(key), e.stored[key], e.merged[key], e.stored[key], true)
		if path == "" {
			continue
		}
		drops := s.subresource == "status" && key != "status" && key != "metadata"
		if s.subresource == "" && key == "status" {
			drops, _ = s.dropsStatus(ctx, e.stored == nil) // if discovery fails, checkResult decides
		}
		if drops {
			return s.wouldDropError(req, path)
		}
	}
	return nil
}

// checkResult looks for a change that is missing from the server's answer to a write.
func (s scope) checkResult(e edit, body []byte) error {
	var result Object
	if err := result.UnmarshalJSON(body); err != nil {
		return fmt.Errorf("kube: reading a %s: %w", s.kind, err)
	}
	for _, key := range unionOfKeys(e.stored, e.merged) {
		if key == "stringData" && s.kind.is(Secrets) {
			continue // the server moves it to data
		}
		if path := droppedPath(JSONPointer(key), e.stored[key], e.merged[key], result[key], s.mayIgnore(key)); path != "" {
			return fmt.Errorf("%w: %s %q: the server dropped the change to %s; it accepted the rest of the write",
				ErrInvalid, s.kind, s.name, shorten(printable(path)))
		}
	}
	return nil
}

// droppedPath returns the path of a change from stored to sent that left no trace in
// result, or "" if there is none.
//
// A value that was replaced or removed may come back because the server normalises
// or defaults it, as when "1000m" replaces "1". So only what was added counts,
// unless foreign says that the value is not the endpoint's to change.
func droppedPath(path string, stored, sent, result any, foreign bool) string {
	if members, isMap := sent.(map[string]any); isMap {
		storedMembers, _ := stored.(map[string]any)
		resultMembers, _ := result.(map[string]any)
		for _, key := range unionOfKeys(storedMembers, members) {
			if found := droppedPath(path+JSONPointer(key), storedMembers[key], members[key], resultMembers[key], foreign); found != "" {
				return found
			}
		}
		return ""
	}
	if reflect.DeepEqual(stored, sent) || !reflect.DeepEqual(stored, result) || countsAsUnset(stored) && countsAsUnset(sent) {
		return ""
	}
	if foreign || stored == nil {
		return path
	}
	storedList, _ := stored.([]any)
	sentList, _ := sent.([]any)
	return droppedFromList(path, storedList, sentList)
}

// droppedFromList is droppedPath for a list that the server left as it was.
func droppedFromList(path string, stored, sent []any) string {
	known := indexes(stored, jsonText)
	for i, element := range sent {
		switch {
		case known[jsonText(element)] != nil: // the server may sort a list, and remove duplicates
		case len(sent) > len(stored):
			return path
		case len(sent) == len(stored):
			if found := droppedPath(path+"/"+strconv.Itoa(i), stored[i], element, stored[i], false); found != "" {
				return found
			}
		}
	}
	return ""
}
