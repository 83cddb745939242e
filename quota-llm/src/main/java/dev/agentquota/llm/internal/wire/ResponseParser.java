package dev.agentquota.llm.internal.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.agentquota.llm.internal.json.ByteArrayOperations;
import dev.agentquota.llm.internal.json.JsonScanner;
import org.jspecify.annotations.Nullable;

/**
 * Parses a response into a {@link ResponseReport} as it arrives. The body may be one JSON document, one document per line,
 * server-sent events, or an AWS event stream.
 */
public final class ResponseParser {
    private static final byte[] DATA_PREFIX = "data:".getBytes(UTF_8);

    private enum Framing {
        UNKNOWN,
        DOCUMENTS,
        EVENTS
    }

    private final ResponseDocumentReader reader;
    private final EventScanner eventScanner;
    private final JsonScanner<ResponseField> scanner;
    private final @Nullable AwsEventStreamScanner awsScanner;
    private Framing framing = Framing.UNKNOWN;

    /** The number of bytes of {@link #DATA_PREFIX} that the line starts with, or -1 if it is not a data line. */
    private int matchedPrefixLength;

    private boolean blankLine = true;

    /** Whether the last chunk ended in a carriage return, so that a line feed after it is part of the same line ending. */
    private boolean afterCarriageReturn;

    private boolean eventHasData;
    private boolean atEventEnd;
    private boolean usageOnly;

    /** @param streaming whether the request asked for a stream */
    public ResponseParser(ModelEndpoint endpoint, boolean streaming, ResponseReport report) {
        reader = new ResponseDocumentReader(report, streaming);
        eventScanner = new EventScanner(endpoint.format.responsePaths(), reader, report);
        scanner = eventScanner.scanner;
        ModelProvider provider = endpoint.getProvider();
        awsScanner = streaming && provider == ModelProvider.BEDROCK
                ? new AwsEventStreamScanner(scanner, reader::addErrorText)
                : null;
        report.inputExcludesCache |= provider == ModelProvider.ANTHROPIC || provider == ModelProvider.BEDROCK;
    }

    /** Parses up to the end of one event, and returns the index at which it stopped. */
    public int parseChunk(byte[] bytes, int from, int to) {
        if (awsScanner != null) {
            awsScanner.scanChunk(bytes, from, to);
            return to;
        }
        boolean completesLineEnding = afterCarriageReturn && bytes[from] == '\n';
        afterCarriageReturn = false;
        if (completesLineEnding) {
            return from + 1;
        }
        atEventEnd = false;
        int i = from;
        for (; framing == Framing.UNKNOWN && i < to; i++) {
            // Bytes are signed, so this skips both whitespace and a byte order mark.
            if (bytes[i] > ' ') {
                framing = bytes[i] == '{' || bytes[i] == '[' ? Framing.DOCUMENTS : Framing.EVENTS;
                break;
            }
        }
        if (framing == Framing.DOCUMENTS) {
            scanner.scanChunk(bytes, i, to);
            return to;
        }
        while (i < to && !atEventEnd) {
            i = parseLine(bytes, i, to);
        }
        return i;
    }

    /** Parses the data of an event that a client has already extracted. */
    public void parseEvent(byte[] data) {
        eventScanner.scanEvent(data, 0, data.length);
        endEvent();
    }

    private int parseLine(byte[] bytes, int from, int to) {
        int lineEnd = ByteArrayOperations.indexOfLineEnd(bytes, from, to);
        blankLine &= lineEnd == from;
        int i = from;
        for (; matchedPrefixLength >= 0 && matchedPrefixLength < DATA_PREFIX.length && i < lineEnd; i++) {
            matchedPrefixLength = bytes[i] == DATA_PREFIX[matchedPrefixLength] ? matchedPrefixLength + 1 : -1;
        }
        if (matchedPrefixLength == DATA_PREFIX.length) {
            if (!eventHasData && lineEnd < to) {
                eventScanner.scanEvent(bytes, i, lineEnd);
            } else {
                scanner.scanChunk(bytes, i, lineEnd);
            }
            eventHasData = true;
        }
        if (lineEnd == to) {
            return to;
        }
        if (blankLine) {
            endEvent();
        }
        matchedPrefixLength = 0;
        blankLine = true;
        boolean isCarriageReturn = bytes[lineEnd] == '\r';
        afterCarriageReturn = isCarriageReturn && lineEnd + 1 == to;
        return isCarriageReturn && lineEnd + 1 < to && bytes[lineEnd + 1] == '\n' ? lineEnd + 2 : lineEnd + 1;
    }

    private void endEvent() {
        eventHasData = false;
        atEventEnd = true;
        usageOnly =
                reader.hasUsage && !reader.hasChoice && reader.getErrorText().isEmpty();
        reader.hasUsage = false;
        reader.hasChoice = false;
        scanner.resetState();
    }

    /** Returns whether the response is complete, although its connection may still be open. */
    public boolean hasEnded() {
        return reader.ended;
    }

    /** Returns whether a whole document or event has been read. */
    public boolean hasDocument() {
        return reader.hasDocument;
    }

    /** Returns the code, type and message of an error that followed status 200, or the empty string. */
    public String getErrorText() {
        return reader.getErrorText();
    }

    /** Returns whether parsing stopped at the end of an event, or the response has no events. */
    public boolean isBetweenEvents() {
        return atEventEnd || framing == Framing.DOCUMENTS;
    }

    /** Returns whether parsing stopped at the end of an event that reported only usage. */
    public boolean isAtEndOfUsageChunk() {
        return atEventEnd && usageOnly;
    }
}
