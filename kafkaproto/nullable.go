package kafkaproto

func emptyIfNull(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func nullIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
