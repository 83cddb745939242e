package dev.agentquota.web.rule;

import dev.agentquota.QuotaRequest;
import java.net.Inet4Address;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.nio.ByteBuffer;
import java.nio.ShortBuffer;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.security.Principal;
import java.util.HexFormat;
import java.util.Locale;
import java.util.Objects;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import org.springframework.http.HttpHeaders;
import org.springframework.http.HttpStatus;

/** Extracts a path rule's key from an HTTP request. */
public sealed interface RequestKeyExtractor {

    /** Returns the key, or throws {@link BadKeyException} if it is blank or too long. */
    String extractKey(HttpRequestInfo requestInfo);

    static RequestKeyExtractor parse(String text) {
        return switch (text.strip().toLowerCase(Locale.ROOT)) {
            case "ip" -> new Ip();
            case "user" -> new User();
            default -> Header.parse(text, "ip, user or header:NAME");
        };
    }

    static String checkLength(String key, String description) {
        if (key.length() > QuotaRequest.MAX_KEY_LENGTH) {
            throw new BadKeyException(
                    HttpStatus.BAD_REQUEST,
                    description + " is longer than " + QuotaRequest.MAX_KEY_LENGTH + " characters");
        }
        return key;
    }

    private static String requireKey(@Nullable String value, HttpStatus status, String problem, String description) {
        if (value == null || value.isBlank()) {
            throw new BadKeyException(status, problem);
        }
        return checkLength(value, description);
    }

    /**
     * Uses the remote address that the server reports. Forwarded headers apply only through Boot's forwarded-header
     * setting.
     */
    record Ip() implements RequestKeyExtractor {
        private static final Pattern BRACKETS_AND_ZONE = Pattern.compile("^\\[|[%\\]].*");
        private static final Pattern HOST_AND_PORT = Pattern.compile("(.+):\\d{1,5}");

        @Override
        public String extractKey(HttpRequestInfo requestInfo) {
            String address = requireKey(
                    requestInfo.address().get(),
                    HttpStatus.BAD_REQUEST,
                    "The client's address is not known",
                    "The client's address");
            return address.contains(":")
                    ? normalizeAddress(BRACKETS_AND_ZONE.matcher(address).replaceAll(""))
                    : address;
        }

        /** Removes the client port, which some proxies forward and which differs for each connection. */
        private static String normalizeAddress(String address) {
            String network = toIpv6Network(address);
            if (network != null) {
                return network;
            }
            Matcher hostAndPort = HOST_AND_PORT.matcher(address);
            String host = hostAndPort.matches() ? hostAndPort.group(1) : address;
            return Objects.requireNonNullElse(toIpv6Network(host), host);
        }

        /**
         * Returns the /64 network, because an IPv6 client can choose any address in it. Addresses in ::/8 are the
         * loopback or represent IPv4 clients, and are returned whole. Returns null if the text is not an IPv6 address.
         */
        private static @Nullable String toIpv6Network(String address) {
            if (address.indexOf(':') == address.lastIndexOf(':')) {
                return null;
            }
            InetAddress parsed;
            try {
                // A bracketed address is parsed only as a literal, so there is no DNS lookup.
                parsed = InetAddress.getByName("[" + address + "]");
            } catch (UnknownHostException notIpv6) {
                return null;
            }
            byte[] bytes = parsed.getAddress();
            if (parsed instanceof Inet4Address || bytes[0] == 0) {
                return parsed.getHostAddress();
            }
            ShortBuffer groups = ByteBuffer.wrap(bytes).asShortBuffer();
            return "%x:%x:%x:%x::/64".formatted(groups.get(), groups.get(), groups.get(), groups.get());
        }
    }

    record User() implements RequestKeyExtractor {
        @Override
        public String extractKey(HttpRequestInfo requestInfo) {
            Principal user = requestInfo.user().get();
            return requireKey(
                    user == null ? null : user.getName(),
                    HttpStatus.UNAUTHORIZED,
                    "This path needs an authenticated user",
                    "The user's name");
        }
    }

    record Header(String name, boolean credential) implements RequestKeyExtractor {
        private static final Pattern SYNTAX = Pattern.compile("(?i)header\\s*:\\s*([\\w!#$%&'*+.^`|~-]+)");
        private static final Pattern CREDENTIAL_HEADER_NAME =
                Pattern.compile("(?i).*(api[-_]?key.*|authorization.*|auth|key|token"
                        + "|secret|password|cookie|credentials?|session([-_]?id)?|jwt|bearer|assertion|signature)");
        private static final int HASH_LENGTH_BYTES = 16;

        static Header parse(String text, String expectedSyntax) {
            Matcher matcher = SYNTAX.matcher(text.strip());
            if (!matcher.matches()) {
                throw new IllegalArgumentException("write " + expectedSyntax + ", such as header:X-Tenant");
            }
            return new Header(
                    matcher.group(1),
                    CREDENTIAL_HEADER_NAME.matcher(matcher.group(1)).matches());
        }

        @Override
        public String extractKey(HttpRequestInfo requestInfo) {
            String value = requestInfo.header().apply(name);
            if (value == null || value.isBlank()) {
                throw new BadKeyException(HttpStatus.BAD_REQUEST, "This path needs the header " + name);
            }
            String key = value.strip();
            if (credential) {
                return hashCredential(name.equalsIgnoreCase(HttpHeaders.AUTHORIZATION) ? stripScheme(key) : key);
            }
            return key.length() > QuotaRequest.MAX_KEY_LENGTH ? checkLength(key, "The header " + name) : key;
        }

        /** "Bearer x" and "bearer  x" are the same credential and must map to the same key. */
        private static String stripScheme(String value) {
            return value.substring(value.indexOf(' ') + 1).strip();
        }

        private static String hashCredential(String secret) {
            try {
                byte[] digest = MessageDigest.getInstance("SHA-256").digest(secret.getBytes(StandardCharsets.UTF_8));
                return "sha256-" + HexFormat.of().formatHex(digest, 0, HASH_LENGTH_BYTES);
            } catch (NoSuchAlgorithmException e) {
                throw new IllegalStateException("SHA-256 is unavailable, although every JDK must provide it", e);
            }
        }
    }
}
