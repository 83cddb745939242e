package dev.agentquota.web.servlet;

import jakarta.servlet.Filter;
import jakarta.servlet.ServletOutputStream;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.WriteListener;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import jakarta.servlet.http.HttpServletResponseWrapper;
import java.io.IOException;
import java.io.PrintWriter;
import java.nio.CharBuffer;
import java.nio.charset.Charset;
import org.jspecify.annotations.Nullable;
import org.springframework.http.HttpHeaders;

/**
 * A response that notifies a listener just before the client receives its last byte. With a known length or no body,
 * that happens before the handler returns, and the slot must already be free for the client's next request.
 */
final class EndNotifyingServletResponse extends HttpServletResponseWrapper {
    private static final String ATTRIBUTE = EndNotifyingServletResponse.class.getName();
    private static final long UNKNOWN_LENGTH = Long.MAX_VALUE;

    private final boolean headRequest;
    private @Nullable Runnable endListener;
    private @Nullable ServletOutputStream stream;
    private @Nullable PrintWriter writer;
    private long contentLength = UNKNOWN_LENGTH;
    private long writtenByteCount;

    private EndNotifyingServletResponse(HttpServletRequest request, HttpServletResponse response) {
        super(response);
        headRequest = request.getMethod().equals("HEAD");
    }

    /**
     * Creates a filter that wraps each response outside the application's filters, so that it counts the bytes that the
     * client receives.
     */
    static Filter createFilter() {
        return (request, response, chain) -> {
            EndNotifyingServletResponse wrapper =
                    new EndNotifyingServletResponse((HttpServletRequest) request, (HttpServletResponse) response);
            request.setAttribute(ATTRIBUTE, wrapper);
            chain.doFilter(request, wrapper);
        };
    }

    /**
     * Runs the listener just before the response is complete. A chunked response ends after the handler, without
     * notification.
     */
    static void setEndListener(ServletRequest request, Runnable endListener) {
        if (request.getAttribute(ATTRIBUTE) instanceof EndNotifyingServletResponse wrapper) {
            wrapper.endListener = endListener;
        }
    }

    private void beforeWrite(long byteCount) {
        writtenByteCount += byteCount;
        if (endListener != null
                && (writtenByteCount >= contentLength
                        || headRequest
                        || getStatus() == SC_NO_CONTENT
                        || getStatus() == SC_NOT_MODIFIED)) {
            notifyEnd();
        }
    }

    private void notifyEnd() {
        Runnable listener = endListener;
        endListener = null;
        if (listener != null) {
            listener.run();
        }
    }

    @Override
    public void setContentLength(int length) {
        setContentLengthLong(length);
    }

    @Override
    public void setContentLengthLong(long length) {
        contentLength = length < 0 ? UNKNOWN_LENGTH : length;
        // A container may flush its buffer as soon as the content length shows that the body is complete.
        if (writtenByteCount > 0) {
            beforeWrite(0);
        }
        super.setContentLengthLong(length);
    }

    @Override
    public void setHeader(String name, @Nullable String value) {
        recordContentLength(name, value);
        super.setHeader(name, value);
    }

    @Override
    public void addHeader(String name, @Nullable String value) {
        recordContentLength(name, value);
        super.addHeader(name, value);
    }

    @Override
    public void setIntHeader(String name, int value) {
        setHeader(name, Integer.toString(value));
    }

    @Override
    public void addIntHeader(String name, int value) {
        addHeader(name, Integer.toString(value));
    }

    private void recordContentLength(String header, @Nullable String value) {
        if (HttpHeaders.CONTENT_LENGTH.equalsIgnoreCase(header)) {
            try {
                long length = Long.parseLong(value);
                contentLength = length < 0 ? UNKNOWN_LENGTH : length;
            } catch (NumberFormatException e) {
                contentLength = UNKNOWN_LENGTH;
            }
        }
    }

    @Override
    public void flushBuffer() throws IOException {
        beforeWrite(0);
        super.flushBuffer();
    }

    @Override
    public void sendRedirect(String location) throws IOException {
        notifyEnd();
        super.sendRedirect(location);
    }

    @Override
    public void resetBuffer() {
        super.resetBuffer();
        writtenByteCount = 0;
    }

    @Override
    public void reset() {
        super.reset();
        writtenByteCount = 0;
        contentLength = UNKNOWN_LENGTH;
        stream = null;
        writer = null;
    }

    @Override
    public ServletOutputStream getOutputStream() throws IOException {
        ServletOutputStream out = super.getOutputStream();
        if (stream == null && endListener != null) {
            stream = new CountingOutputStream(out);
        }
        return stream == null ? out : stream;
    }

    @Override
    public PrintWriter getWriter() throws IOException {
        PrintWriter out = super.getWriter();
        if (writer == null && endListener != null) {
            writer = new CountingWriter(out, Charset.forName(getCharacterEncoding()));
        }
        return writer == null ? out : writer;
    }

    private final class CountingOutputStream extends ServletOutputStream {
        private final ServletOutputStream target;

        CountingOutputStream(ServletOutputStream target) {
            this.target = target;
        }

        @Override
        public void write(int value) throws IOException {
            beforeWrite(1);
            target.write(value);
        }

        @Override
        public void write(byte[] bytes, int offset, int count) throws IOException {
            beforeWrite(count);
            target.write(bytes, offset, count);
        }

        @Override
        public void flush() throws IOException {
            beforeWrite(0);
            target.flush();
        }

        @Override
        public void close() throws IOException {
            notifyEnd();
            target.close();
        }

        @Override
        public boolean isReady() {
            return target.isReady();
        }

        @Override
        public void setWriteListener(WriteListener writeListener) {
            target.setWriteListener(writeListener);
        }
    }

    private final class CountingWriter extends PrintWriter {
        private final Charset charset;

        CountingWriter(PrintWriter target, Charset charset) {
            super(target);
            this.charset = charset;
        }

        @Override
        public void write(int value) {
            write(String.valueOf((char) value));
        }

        @Override
        public void write(char[] text, int offset, int count) {
            beforeWrite(charset.encode(CharBuffer.wrap(text, offset, count)).remaining());
            super.write(text, offset, count);
        }

        @Override
        public void write(String text, int offset, int count) {
            beforeWrite(charset.encode(CharBuffer.wrap(text, offset, offset + count))
                    .remaining());
            super.write(text, offset, count);
        }

        @Override
        public void println() {
            write(System.lineSeparator());
        }

        @Override
        public void flush() {
            beforeWrite(0);
            super.flush();
        }

        @Override
        public void close() {
            notifyEnd();
            super.close();
        }
    }
}
