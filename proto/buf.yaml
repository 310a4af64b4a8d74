version: v2
lint:
  use:
    - STANDARD
  except:
    # The service's public name is yoto.v1.Inference.
    - SERVICE_SUFFIX
breaking:
  use:
    - FILE
