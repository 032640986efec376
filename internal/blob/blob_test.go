package blob

import "testing"

// Stored blobs are found by their IDs, so the hash can never change. This one is from BLAKE3's published vectors.
func TestAnIDIsTheBLAKE3Hash(t *testing.T) {
	const want = "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262"
	if got := Sum(nil).String(); got != want {
		t.Errorf("the empty blob is %s", got)
	}
}

func TestHashingInStepsGivesTheSameID(t *testing.T) {
	data := make([]byte, 300_000)
	for i := range data {
		data[i] = byte(i % 251)
	}
	hash := NewHash()
	hash.Write(data[:1000])
	hash.Write(data[1000:])
	if got, want := ID(hash.Sum(nil)), Sum(data); got != want {
		t.Errorf("got %s, and not %s", got, want)
	}
}
