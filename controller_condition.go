package kube

import (
	"slices"
	"time"
)

// Condition is an element of status.conditions, with the JSON of Kubernetes'
// standard condition.
type Condition struct {
	Type               string    `json:"type"`   // such as "Ready"
	Status             string    `json:"status"` // "True", "False" or "Unknown"
	Reason             string    `json:"reason"` // one word, such as "ConfigMissing"
	Message            string    `json:"message"`
	ObservedGeneration int64     `json:"observedGeneration,omitzero"` // the metadata.generation that it describes
	LastTransitionTime time.Time `json:"lastTransitionTime,omitzero"` // when Status last changed
}

// SetCondition adds c to conditions, or replaces the condition of the same Type,
// and reports whether that changed anything.
//
// LastTransitionTime moves only when Status changes, so an operator that sets the
// same condition on every run has nothing to write. It moves to the present, unless
// c brings a new time.
func SetCondition(conditions *[]Condition, c Condition) (changed bool) {
	if conditions == nil {
		return false
	}
	i := conditionIndex(*conditions, c.Type)
	old, found := FindCondition(*conditions, c.Type)
	switch {
	case found && old.Status == c.Status:
		c.LastTransitionTime = old.LastTransitionTime
	case c.LastTransitionTime.IsZero() || c.LastTransitionTime.Equal(old.LastTransitionTime):
		c.LastTransitionTime = time.Now().UTC().Truncate(time.Second) // as the server stores times
	}
	if !found {
		*conditions = append(*conditions, c)
		return true
	}
	(*conditions)[i] = c
	return c != old
}

// FindCondition returns the condition of that type, and whether there is one.
func FindCondition(conditions []Condition, typ string) (Condition, bool) {
	if i := conditionIndex(conditions, typ); i >= 0 {
		return conditions[i], true
	}
	return Condition{}, false
}

func conditionIndex(conditions []Condition, typ string) int {
	return slices.IndexFunc(conditions, func(c Condition) bool { return c.Type == typ })
}
