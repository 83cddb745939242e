package dev.agentquota.internal.export;

import static java.util.Objects.requireNonNull;

import java.math.BigDecimal;
import java.util.Collection;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** The members of a JSON object. A getter throws {@link IllegalArgumentException} if its member is missing or invalid. */
record JsonFields(Map<String, Object> members) {
    private static final BigDecimal MAX_AMOUNT = new BigDecimal("1e24");

    /** Creates an object to be written, which keeps the order of its members. */
    JsonFields() {
        this(new LinkedHashMap<>());
    }

    /** Adds a member, unless {@code value} is null or empty text, which the optional getters return for a missing one. */
    JsonFields put(String name, @Nullable Object value) {
        if (value != null && !"".equals(value)) {
            members.put(name, value);
        }
        return this;
    }

    boolean hasMember(String name) {
        return members.containsKey(name);
    }

    String getText(String name) {
        return getMember(name, String.class, "text");
    }

    /** Returns empty text if the member is missing. */
    String getOptionalText(String name, int maxLength) {
        String text = members.containsKey(name) ? getText(name) : "";
        if (text.length() > maxLength) {
            throw createInvalidMemberError(name, "at most " + maxLength + " characters");
        }
        return text;
    }

    boolean getBoolean(String name) {
        return getMember(name, Boolean.class, "true or false");
    }

    long getLong(String name, long minimum, long maximum) {
        BigDecimal number = getMember(name, BigDecimal.class, "a number");
        if (number.scale() != 0
                || number.compareTo(BigDecimal.valueOf(minimum)) < 0
                || number.compareTo(BigDecimal.valueOf(maximum)) > 0) {
            throw createInvalidMemberError(name, "an integer from " + minimum + " to " + maximum);
        }
        return number.longValue();
    }

    BigDecimal getAmount(String name) {
        BigDecimal amount = getMember(name, BigDecimal.class, "a number");
        if (amount.scale() > 9 || amount.abs().compareTo(MAX_AMOUNT) >= 0) {
            throw createInvalidMemberError(name, "a number below 10^24 with at most 9 decimals");
        }
        return amount;
    }

    <T> List<T> getList(String name, Function<JsonFields, T> elementParser) {
        List<?> elements = getMember(name, List.class, "an array");
        return elements.stream()
                .map(element -> {
                    if (element instanceof JsonFields fields) {
                        return elementParser.apply(fields);
                    }
                    throw createInvalidMemberError(name, "an array of objects");
                })
                .toList();
    }

    private <T> T getMember(String name, Class<T> type, String expected) {
        Object value = members.get(name);
        if (!type.isInstance(value)) {
            throw createInvalidMemberError(name, expected);
        }
        return type.cast(requireNonNull(value));
    }

    static IllegalArgumentException createInvalidMemberError(String name, String expected) {
        return new IllegalArgumentException("'" + name + "' must be " + expected);
    }

    /** Returns this object as one line of JSON. */
    String toJson() {
        StringBuilder json = new StringBuilder(256);
        appendValue(this, json);
        return json.toString();
    }

    private static void appendValue(Object value, StringBuilder json) {
        switch (value) {
            case String text -> appendString(text, json);
            case BigDecimal amount -> json.append(amount.stripTrailingZeros().toPlainString());
            case JsonFields fields -> appendElements(fields.members.entrySet(), '{', '}', json);
            case List<?> elements -> appendElements(elements, '[', ']', json);
            case Map.Entry<?, ?> member -> {
                appendValue(member.getKey(), json);
                appendValue(member.getValue(), json.append(':'));
            }
            default -> json.append(value);
        }
    }

    private static void appendElements(Collection<?> elements, char prefix, char suffix, StringBuilder json) {
        String separator = "";
        json.append(prefix);
        for (Object element : elements) {
            appendValue(element, json.append(separator));
            separator = ",";
        }
        json.append(suffix);
    }

    /** Escapes surrogates, because UTF-8 cannot encode an unpaired one. */
    private static void appendString(String text, StringBuilder json) {
        json.append('"');
        for (int i = 0; i < text.length(); i++) {
            char next = text.charAt(i);
            if (next < ' ' || Character.isSurrogate(next)) {
                json.append("\\u").append(HexFormat.of().toHexDigits(next));
            } else {
                json.append(next == '"' || next == '\\' ? "\\" : "").append(next);
            }
        }
        json.append('"');
    }
}
