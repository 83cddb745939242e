package dev.agentquota.llm.internal.http;

import static java.util.Objects.requireNonNull;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.stream.Stream;
import java.util.zip.DataFormatException;
import java.util.zip.Deflater;
import java.util.zip.DeflaterOutputStream;
import java.util.zip.GZIPOutputStream;
import org.jspecify.annotations.Nullable;

/**
 * Feeds the decompressed body of a response to another observer. The compressed bytes are forwarded unchanged, unless that observer
 * removes something: then the rest is compressed again, and flushed after each chunk.
 */
final class DecompressingResponse extends MeteredResponse {
    private static final Set<String> SUPPORTED_ENCODINGS = Set.of("gzip", "x-gzip", "deflate", "identity");
    private static final byte GZIP_MAGIC = 0x1f;
    private static final int ZLIB_DEFLATE_METHOD = 8;

    /** The first characters of JSON and of server-sent events. */
    private static final String PLAIN_TEXT_STARTS = "{[de:";

    private enum Mode {
        UNKNOWN,
        /** The client has already decompressed the body, and left the header. */
        PLAIN,
        COMPRESSED,
        /** The body is corrupt or has been closed. */
        STOPPED
    }

    private final MeteredResponse delegate;
    private final boolean gzip;
    private final ByteArrayOutputStream recompressed = new ByteArrayOutputStream(0);
    private Mode mode = Mode.UNKNOWN;
    private @Nullable ChunkInflater inflater;
    private @Nullable DeflaterOutputStream compressor;

    private DecompressingResponse(MeteredResponse delegate, boolean gzip) {
        this.delegate = delegate;
        this.gzip = gzip;
    }

    static MeteredResponse wrapIfCompressed(MeteredResponse response, @Nullable String contentEncoding) {
        String encoding = contentEncoding == null ? "" : contentEncoding.strip().toLowerCase(Locale.ROOT);
        return encoding.endsWith("gzip") || encoding.equals("deflate")
                ? new DecompressingResponse(response, encoding.endsWith("gzip"))
                : response;
    }

    /** Returns {@code acceptEncoding} without the encodings that the JDK cannot decode, or null if it lists none of those. */
    static @Nullable String restrictEncodings(@Nullable String acceptEncoding) {
        if (acceptEncoding == null) {
            return null;
        }
        List<String> offered =
                Stream.of(acceptEncoding.split(",", -1)).map(String::strip).toList();
        List<String> supported = offered.stream()
                .filter(entry -> SUPPORTED_ENCODINGS.contains(
                        entry.split(";", 2)[0].strip().toLowerCase(Locale.ROOT)))
                .toList();
        return supported.size() == offered.size()
                ? null
                : supported.isEmpty() ? "identity" : String.join(", ", supported);
    }

    @Override
    public synchronized byte @Nullable [] readChunk(byte[] bytes, int from, int to) {
        try {
            if (mode == Mode.UNKNOWN && from < to) {
                detectMode(bytes[from]);
            }
            if (mode != Mode.COMPRESSED) {
                return mode == Mode.PLAIN ? delegate.readChunk(bytes, from, to) : null;
            }
            requireNonNull(inflater).inflateChunk(bytes, from, to, this::onDecompressed);
            if (compressor == null) {
                return null;
            }
            compressor.flush();
            return takeRecompressed();
        } catch (DataFormatException corruptBody) {
            // The client gets the same bytes, and reports the error itself.
            stop();
            return null;
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private void detectMode(byte firstByte) throws IOException {
        boolean hasZlibHeader = !gzip && (firstByte & 0x0F) == ZLIB_DEFLATE_METHOD;
        if (gzip ? firstByte != GZIP_MAGIC : PLAIN_TEXT_STARTS.indexOf(firstByte) >= 0) {
            mode = Mode.PLAIN;
            return;
        }
        mode = Mode.COMPRESSED;
        inflater = new ChunkInflater(gzip, hasZlibHeader);
        if (delegate.changesBody()) {
            compressor = gzip
                    ? new GZIPOutputStream(recompressed, true)
                    : new DeflaterOutputStream(recompressed, new Deflater(Deflater.BEST_SPEED, !hasZlibHeader), true);
        }
    }

    private void onDecompressed(byte[] bytes, int from, int to) {
        byte[] replacement = delegate.readChunk(bytes, from, to);
        if (compressor != null) {
            try {
                compressor.write(replacement != null ? replacement : Arrays.copyOfRange(bytes, from, to));
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }
    }

    private byte[] takeRecompressed() {
        byte[] bytes = recompressed.toByteArray();
        recompressed.reset();
        return bytes;
    }

    private synchronized void stop() {
        if (mode == Mode.COMPRESSED) {
            mode = Mode.STOPPED;
            requireNonNull(inflater).close();
        }
    }

    @Override
    void settleAttempt() {
        delegate.settleAttempt();
    }

    @Override
    synchronized byte[] drainBuffer() {
        byte[] rest = delegate.onEndOfBody();
        boolean recompresses = mode == Mode.COMPRESSED && compressor != null;
        stop();
        if (!recompresses) {
            return mode == Mode.PLAIN ? rest : EMPTY_BYTES;
        }
        try (OutputStream finished = requireNonNull(compressor)) {
            finished.write(rest);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        return takeRecompressed();
    }

    @Override
    public void onError(Throwable error) {
        delegate.onError(error);
        stop();
    }

    @Override
    public void onClose() {
        delegate.onClose();
        stop();
    }

    @Override
    public boolean readEvent(String data) {
        return delegate.readEvent(data);
    }

    @Override
    public boolean changesBody() {
        return delegate.changesBody();
    }

    @Override
    public synchronized boolean isOutcomeKnown() {
        return mode == Mode.STOPPED || delegate.isOutcomeKnown();
    }

    @Override
    boolean mustBeDrained() {
        return delegate.mustBeDrained();
    }
}
