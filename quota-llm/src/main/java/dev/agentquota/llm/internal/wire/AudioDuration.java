package dev.agentquota.llm.internal.wire;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** Estimates the duration of an audio file, for a transcription whose response does not report it. */
final class AudioDuration {
    /** 128 kbit/s, the usual rate of MP3 and AAC. */
    private static final long DEFAULT_BYTES_PER_SECOND = 16_000;

    private static final long MIN_BYTES_PER_SECOND = 500;
    private static final long UNKNOWN_LENGTH_SECONDS = 60;
    private static final int WAV_HEADER_BYTES = 44;
    private static final int WAV_BYTE_RATE_OFFSET = 28;

    private static final int FLAC_SAMPLE_RATE_OFFSET = 18;
    private static final int MP3_SYNC_MASK = 0xFFE60000;
    private static final int MP3_LAYER_3_SYNC = 0xFFE20000;
    private static final int[] MP3_SAMPLE_RATES = {44_100, 48_000, 32_000};
    private static final int[] MPEG_1_KILOBITS = {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0};
    private static final int[] MPEG_2_KILOBITS = {0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0};

    private AudioDuration() {}

    /** @param length the size of the file that starts with {@code head}, or negative if it is unknown */
    static long estimateSeconds(byte[] head, long length) {
        if (length < 0) {
            return UNKNOWN_LENGTH_SECONDS;
        }
        double seconds = readSeconds(ByteBuffer.wrap(head), new String(head, ISO_8859_1), length);
        // A corrupt header must not state a duration that no codec achieves in this many bytes.
        boolean plausible = seconds > 0 && seconds <= (double) length / MIN_BYTES_PER_SECOND;
        return Math.max(1, (long) Math.ceil(plausible ? seconds : (double) length / DEFAULT_BYTES_PER_SECOND));
    }

    /** Returns the duration that the file's header states or implies, or 0. {@code text} has one character for each byte of {@code head}. */
    private static double readSeconds(ByteBuffer head, String text, long length) {
        if (text.length() < WAV_HEADER_BYTES) {
            return 0;
        }
        if (text.startsWith("WAVEfmt ", 8)) {
            return (double) (length - WAV_HEADER_BYTES)
                    / head.order(ByteOrder.LITTLE_ENDIAN).getInt(WAV_BYTE_RATE_OFFSET);
        }
        if (text.startsWith("fLaC")) {
            // STREAMINFO has the sample rate in the first 20 of these bits, and the sample count in the last 36.
            long streamInfo = head.getLong(FLAC_SAMPLE_RATE_OFFSET);
            return (double) (streamInfo & ((1L << 36) - 1)) / (double) (streamInfo >>> 44);
        }
        if (text.startsWith("ftyp", 4)) {
            // Version 0 of MP4's movie header has a time scale and a duration after two timestamps.
            int box = text.indexOf("mvhd\0");
            return box < 0 || box + 24 > text.length() ? 0 : (double) head.getInt(box + 20) / head.getInt(box + 16);
        }
        return readMp3Seconds(head, text, length);
    }

    private static double readMp3Seconds(ByteBuffer head, String text, long length) {
        // An ID3 tag gives its size in four bytes of seven bits.
        int frameOffset = text.startsWith("ID3") ? 10 + Integer.compress(head.getInt(6), 0x7F7F7F7F) : 0;
        int frameHeader = frameOffset + Integer.BYTES > text.length() ? 0 : head.getInt(frameOffset);
        int rateIndex = (frameHeader >> 10) & 3;
        if ((frameHeader & MP3_SYNC_MASK) != MP3_LAYER_3_SYNC || rateIndex == MP3_SAMPLE_RATES.length) {
            return 0;
        }
        int version = (frameHeader >> 19) & 3;
        boolean isMpeg1 = version == 3;
        // A file with a variable bit rate gives its frame count in its first frame.
        int xingOffset = text.indexOf("Xing", frameOffset);
        if (xingOffset >= 0 && xingOffset + 12 <= text.length() && (head.getInt(xingOffset + 4) & 1) != 0) {
            int sampleRate = MP3_SAMPLE_RATES[rateIndex] / (isMpeg1 ? 1 : version == 2 ? 2 : 4);
            return head.getInt(xingOffset + 8) * (isMpeg1 ? 1152.0 : 576.0) / sampleRate;
        }
        return (length - frameOffset)
                / (125.0 * (isMpeg1 ? MPEG_1_KILOBITS : MPEG_2_KILOBITS)[(frameHeader >> 12) & 15]);
    }
}
