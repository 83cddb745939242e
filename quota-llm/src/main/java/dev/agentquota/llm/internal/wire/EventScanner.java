package dev.agentquota.llm.internal.wire;

import dev.agentquota.llm.internal.json.JsonPathTrie;
import dev.agentquota.llm.internal.json.JsonScanner;
import dev.agentquota.llm.internal.json.JsonValue;
import java.util.Arrays;
import java.util.BitSet;
import org.jspecify.annotations.Nullable;

/** Scans the complete events of a stream, except those that match the {@link EventTemplate} of an earlier event. */
final class EventScanner implements JsonScanner.Listener<ResponseField> {
    private static final int MAX_TEMPLATE_BYTES = 2048;

    /** Bounds the work for a stream whose events do not repeat their structure. */
    private static final int MAX_UNUSED_TEMPLATE_COUNT = 32;

    final JsonScanner<ResponseField> scanner;
    private final ResponseDocumentReader reader;
    private final ResponseReport report;

    private @Nullable EventTemplate template;
    private boolean templateHasChoice;
    private int unusedTemplateCount;

    // Of the event that is being scanned.
    private final BitSet textOffsets = new BitSet(0);
    private final BitSet fixedOffsets = new BitSet(0);
    private long eventOffset;
    private boolean mayBecomeTemplate;

    EventScanner(JsonPathTrie<ResponseField> paths, ResponseDocumentReader reader, ResponseReport report) {
        this.reader = reader;
        this.report = report;
        scanner = new JsonScanner<>(paths, this);
    }

    /** Scans the first data line of an event, or all its data. */
    void scanEvent(byte[] bytes, int from, int to) {
        if (template != null && template.tryRecordOutput(bytes, from, to, report)) {
            reader.hasChoice = templateHasChoice;
            unusedTemplateCount = 0;
            return;
        }
        textOffsets.clear();
        fixedOffsets.clear();
        eventOffset = scanner.getScannedByteCount();
        mayBecomeTemplate = to - from <= MAX_TEMPLATE_BYTES && unusedTemplateCount < MAX_UNUSED_TEMPLATE_COUNT;
        scanner.scanChunk(bytes, from, to);
        if (mayBecomeTemplate
                && !textOffsets.isEmpty()
                && !reader.hasUsage
                && !reader.ended
                && scanner.isBetweenDocuments()) {
            template = new EventTemplate(Arrays.copyOfRange(bytes, from, to), textOffsets, fixedOffsets);
            templateHasChoice = reader.hasChoice;
            unusedTemplateCount++;
        }
        mayBecomeTemplate = false;
    }

    @Override
    public void onValue(ResponseField field, JsonValue value) {
        reader.onValue(field, value);
        // Any scanned event, including one that arrives in pieces, may change what the template's event had set.
        template = null;
        if (mayBecomeTemplate) {
            mayBecomeTemplate = isRepeatable(field, value);
            if (value.getType() == JsonValue.Type.STRING) {
                (field == ResponseField.TEXT ? textOffsets : fixedOffsets)
                        .set((int) (value.getStartOffset() - eventOffset));
            }
        }
    }

    /** Returns whether reading {@code value} again would change nothing but the amount of output. */
    private static boolean isRepeatable(ResponseField field, JsonValue value) {
        return switch (value.getType()) {
            case LITERAL -> value.equalsText("null");
            case OBJECT, ARRAY -> field == ResponseField.DOCUMENT || field == ResponseField.CHOICE;
            case STRING ->
                field == ResponseField.TEXT
                        || field == ResponseField.ID
                        || field == ResponseField.MODEL
                        || field == ResponseField.EVENT_TYPE
                        || field == ResponseField.SERVICE_TIER;
        };
    }
}
