package messages

// MostSlots returns how many slots the service can have.
func (s *ServiceSpec) MostSlots() int {
	if s.GetGang() {
		return MaxGang
	}
	return maxSlots
}
