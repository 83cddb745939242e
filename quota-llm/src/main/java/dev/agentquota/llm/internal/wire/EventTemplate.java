package dev.agentquota.llm.internal.wire;

import java.util.Arrays;
import java.util.BitSet;

/**
 * A stream's event that contained only output. Later events usually differ from it only in their text and in values that metering
 * ignores, such as a sequence number or padding. Comparing them with it is several times faster than scanning them.
 */
final class EventTemplate {
    private static final int MAX_VALUE_COUNT = Long.SIZE;

    private final byte[] event;

    // The values that may differ: the contents of strings, and runs of digits. Each mask has one bit for each value.
    private final int[] starts = new int[MAX_VALUE_COUNT];
    private final int[] ends = new int[MAX_VALUE_COUNT];
    private int valueCount;
    private long stringMask;
    private long textMask;

    /** The lengths of the values that differed in the event being matched. */
    private final int[] changedLengths = new int[MAX_VALUE_COUNT];

    /**
     * @param textOffsets the offsets of the opening quotes of output strings
     * @param fixedOffsets those of the other strings that metering reads, which must not differ
     */
    EventTemplate(byte[] event, BitSet textOffsets, BitSet fixedOffsets) {
        this.event = event;
        boolean afterColon = false;
        for (int i = 0, next; i < event.length; i = next) {
            next = i + 1;
            if (event[i] == '"') {
                int end = findClosingQuote(event, i + 1, event.length);
                if (textOffsets.get(i) || (afterColon && !fixedOffsets.get(i))) {
                    addValue(i + 1, end, true, textOffsets.get(i));
                }
                next = end + 1;
            } else if (isDigit(event[i])) {
                next = skipDigits(event, i, event.length);
                addValue(i, next, false, false);
            }
            afterColon = event[i] == ':' || (afterColon && event[i] == ' ');
        }
    }

    private void addValue(int start, int end, boolean isString, boolean isText) {
        if (valueCount < MAX_VALUE_COUNT) {
            starts[valueCount] = start;
            ends[valueCount] = end;
            stringMask |= isString ? 1L << valueCount : 0;
            textMask |= isText ? 1L << valueCount : 0;
        }
        valueCount++;
    }

    /** If the bytes match this template, records their output in {@code report} and returns true. */
    boolean tryRecordOutput(byte[] bytes, int from, int to, ResponseReport report) {
        if (valueCount > MAX_VALUE_COUNT) {
            return false;
        }
        long changedMask = 0;
        int templateIndex = 0;
        int index = from;
        for (int value = 0; ; value++) {
            int equalCount = Arrays.mismatch(event, templateIndex, event.length, bytes, index, to);
            if (equalCount < 0) {
                break;
            }
            while (value < valueCount && ends[value] < templateIndex + equalCount) {
                value++;
            }
            if (value == valueCount || starts[value] > templateIndex + equalCount) {
                return false;
            }
            int start = index + starts[value] - templateIndex;
            index = (stringMask & (1L << value)) != 0
                    ? findClosingQuote(bytes, start, to)
                    : skipDigits(bytes, start, to);
            templateIndex = ends[value];
            changedLengths[value] = index - start;
            changedMask |= 1L << value;
        }
        for (long remaining = textMask; remaining != 0; remaining &= remaining - 1) {
            int value = Long.numberOfTrailingZeros(remaining);
            report.recordOutput(
                    (changedMask & (1L << value)) != 0 ? changedLengths[value] : ends[value] - starts[value]);
        }
        return true;
    }

    private static int findClosingQuote(byte[] bytes, int from, int to) {
        int i = from;
        while (i < to && bytes[i] != '"') {
            i += bytes[i] == '\\' ? 2 : 1;
        }
        return Math.min(i, to);
    }

    private static int skipDigits(byte[] bytes, int from, int to) {
        int i = from;
        while (i < to && isDigit(bytes[i])) {
            i++;
        }
        return i;
    }

    private static boolean isDigit(byte character) {
        return character >= '0' && character <= '9';
    }
}
