package dev.agentquota.ai.model;

import org.springframework.beans.factory.SmartFactoryBean;

/**
 * The factory bean of a model whose class is final. A lookup by interface returns {@code proxy}, and a lookup by class
 * or by name returns {@code model}.
 *
 * @param onUnproxiedAccess runs on each lookup by class or by name
 */
record FinalModelFactoryBean(Object model, Object proxy, Runnable onUnproxiedAccess)
        implements SmartFactoryBean<Object> {

    @Override
    public Object getObject() {
        onUnproxiedAccess.run();
        return model;
    }

    @Override
    public <S> S getObject(Class<S> type) {
        if (type.isInterface() && type.isInstance(proxy)) {
            return type.cast(proxy);
        }
        if (type == model.getClass()) {
            onUnproxiedAccess.run();
        }
        return type.cast(model);
    }

    @Override
    public Class<?> getObjectType() {
        return model.getClass();
    }

    @Override
    public boolean supportsType(Class<?> type) {
        return type.isInstance(model);
    }
}
